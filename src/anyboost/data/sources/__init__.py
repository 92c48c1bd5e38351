"""The user's rows in the forms they come in: arrays, frames, Arrow and Parquet."""
