"""The Arrow codec: requests and replies as IPC streams."""

MEDIA_TYPE = "application/vnd.apache.arrow.stream"
# The key of a schema's metadata that holds, as JSON, the fields that are not columns.
FIELDS = b"srgrad"
