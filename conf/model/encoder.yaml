# Any Hugging Face encoder that answers questions, from the Hub or a folder.
_target_: trainshed.problems.qa.encoder.encoder
_schema_: trainshed.problems.qa.settings.Encoder
pretrained: google-bert/bert-base-uncased
dropout: null
