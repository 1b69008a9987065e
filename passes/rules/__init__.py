"""Steps and decompositions, one file for each family of operators."""
