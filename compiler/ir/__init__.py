"""The typed SSA IR: types, graph, inference, builder, rewriter, text form and verifier."""
