"""Every method on every table in a folder: its certificate, and its model's test error.

    python benchmarks/methods.py --data FOLDER

Each table is cut to 1,500 rows. A method gets the ready family that suits it, except that `Occam`
and `Gibbs` get only its linear class. Squared errors are divided by the target's variance.
"""

import argparse
from pathlib import Path

from small_tables import measure, tables

import boundjax as bj

METHODS = {
    "`Holdout`": bj.Holdout(),
    "with folds": bj.Holdout(folds=5),
    "`Progressive`": bj.Progressive(),
    "local `SRM`": bj.SRM(inequality="local"),
    "sharp": bj.SRM(inequality="sharp"),
    "counting": bj.SRM(inequality="counting"),
    "`Occam`": bj.Occam(),
    "`Gibbs`": bj.Gibbs(),
}


def cell(table, method) -> str:
    classifies = table[1].dtype.kind == "i"
    if method == METHODS["`Progressive`" if classifies else "counting"]:
        return ""
    family = (bj.families.classifiers if classifies else bj.families.regressors)(method)
    if isinstance(method, bj.Occam | bj.Gibbs):
        family = [family[0]]
    bound, error, _ = measure(family, table, 1500, 0, method=method)
    unit = 1 if classifies else table[1].var()
    return f"{bj.bounds.format_up(bound / unit, 3)} ({error / unit:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data

    print("| table |", " | ".join(METHODS), "|\n|---|" + "--:|" * len(METHODS))
    for name, table in (tables(folder, "f") | tables(folder, "i")).items():
        cells = " | ".join(cell(table, method) for method in METHODS.values())
        print(f"| {name}{' †' * (table[1].dtype.kind == 'f')} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
