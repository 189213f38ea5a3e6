"""The best set of labels for each row, under a metric averaged over the rows."""
