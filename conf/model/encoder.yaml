# Any Hugging Face encoder for extractive question answering, from the Hub or a folder.
_target_: trainshed.problems.qa.encoder.encoder
_schema_: trainshed.problems.qa.settings.Encoder
pretrained: google-bert/bert-base-uncased
dropout: null
