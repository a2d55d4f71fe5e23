"""Tables as data sets: the role of each column, and the inputs and targets that they give."""
