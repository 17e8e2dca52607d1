"""`tedsl.tune`: search for a faster schedule within a time budget.

tune        what users call
spaces      where candidates come from: a template, the cost model, or changes to a schedule's steps
search      the loop that proposes, logs and ranks them, and the final between the best
trials      running one candidate in a child process, here or on an executor's worker
child       that process
problem     what it is sent: a computation, its arrays and the right answer
models      a graph's groups, hottest first
"""
