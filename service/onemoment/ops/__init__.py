"""What operators do with the ledger: replay, backtest, export, prune, erase, back up."""
