# Any Hugging Face text encoder, from the Hub or a folder, with a new classification head.
_target_: trainshed.problems.text.encoder.encoder
_schema_: trainshed.problems.text.settings.TextEncoder
pretrained: sentence-transformers/all-MiniLM-L6-v2
frozen: true
max_tokens: 256
