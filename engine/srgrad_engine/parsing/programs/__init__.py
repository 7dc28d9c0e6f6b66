"""Small NumPy programs, traced to one expression. Nothing is executed.

`syntax` parses a text, `statements` and `expressions` walk it, and `entry` finds its result and gives the
main function its `arguments`. The walk holds `values`, with NumPy's `shapes`, and keeps its state in a
`trace`. On those, `arithmetic` has the operators, `indexing` the subscripts, and `library` the calls, which
it passes on to `arrays`, `reductions` and `sequences`.
"""
