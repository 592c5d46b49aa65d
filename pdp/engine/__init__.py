"""The layer below every transport. It takes a question, reads the snapshot, decides, counts, logs and answers.

Questions and answers are the API's protobuf messages, so a transport only decodes, calls and encodes.
"""
