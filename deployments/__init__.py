"""The served recipes and the servers behind them."""
