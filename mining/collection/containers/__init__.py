"""Files that hold other files: zip and tar archives, and Parquet. They are read in place, and never unpacked."""
