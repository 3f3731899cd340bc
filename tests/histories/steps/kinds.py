"""The steps by their names, and by the table that they are applied to."""

# Steps that change rows, columns or indices, and are applied to both tables.
WRITES = {}
# pylance's own maintenance, and ours. Both are applied to the maintained table alone.
THEIRS = {}
OURS = {}


def step(kind):
    def register(function):
        kind[function.__name__.replace("_", " ")] = function
        return function

    return register
