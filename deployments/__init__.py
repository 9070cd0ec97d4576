"""Recipes as Prefect deployments, their schedules, and the Prefect and MLflow servers behind them."""
