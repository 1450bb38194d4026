"""Loading data sets as `Interactions`: the catalogue, downloads, readers and filters."""
