"""Every job, from data to a typed result. The command line and the estimators both call these."""
