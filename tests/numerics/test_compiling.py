import dataclasses

import jax

from boundjax._pytree import jit_by_type
from boundjax.losses import Absolute, Squared


def test_types_with_the_same_fields_never_share_compiled_code():
    assert jax.tree.structure(Squared(0, 2)) != jax.tree.structure(Absolute(0, 2))
    kinds = [dataclasses.make_dataclass(f"Kind{i}", ["x"], namespace={"tag": i}) for i in range(40)]
    tag = jit_by_type()(lambda node: node.tag)
    assert [tag(jax.tree_util.register_dataclass(kind)(1.0)) for kind in kinds] == list(range(40))
