"""Lists, options and arrays of tensors, written in the graph language itself."""

from tedsl.graph.prelude.lists import Prelude  # Pickles name it by this path.
