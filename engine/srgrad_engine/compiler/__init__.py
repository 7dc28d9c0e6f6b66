"""From a tape to a register program: canonical order, graph, derivatives, lowering."""
