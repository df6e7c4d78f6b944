"""Looking into single predictions: doubts, similar cases, what-ifs, search and export."""
