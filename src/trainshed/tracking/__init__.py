"""MLflow's runs and model registry, and the Hugging Face Hub."""
