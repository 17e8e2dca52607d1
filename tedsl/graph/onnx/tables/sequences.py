def as_graph_value(x, shared):
    return x
