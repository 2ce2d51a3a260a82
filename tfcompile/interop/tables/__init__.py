"""Tables as people save them. What could be read in two ways is refused, with its row and column."""
