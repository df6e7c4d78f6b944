"""Reading what the payload logger of KServe sends."""
