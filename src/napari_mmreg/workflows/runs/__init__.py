"""One pair: its inputs, its run folder and its report."""
