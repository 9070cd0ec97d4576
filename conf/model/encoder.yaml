# Any Hugging Face encoder that answers questions, from the Hub or a folder.
_target_: trainshed.qa.encoder.encoder
_schema_: trainshed.qa.settings.Encoder
pretrained: google-bert/bert-base-uncased
dropout: null
