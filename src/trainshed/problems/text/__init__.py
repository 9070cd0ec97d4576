"""Classes for messages and documents, from a Hugging Face encoder that is frozen or fine-tuned."""
