"""A paddlecnn reader for Hugging Face image data sets in Parquet files."""
