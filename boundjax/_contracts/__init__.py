"""What a model class must and may provide, and the one path from a class to its losses."""
