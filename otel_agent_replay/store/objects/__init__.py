"""Where segments and the inbox are kept: a local folder, or a bucket on S3."""
