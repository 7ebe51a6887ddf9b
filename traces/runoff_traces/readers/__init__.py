"""One module per input format. Each ends in the tables of `runoff_traces.tables.schema`."""
