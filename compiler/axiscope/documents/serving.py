"""What a layout of a language model gives the people who serve it."""

from axiscope.documents.parts import Document


class ServedBatch(Document):
    """A step of decoding for so many sequences, each with a full cache."""

    batch: int
    token_seconds: float
    """The time between two tokens of one sequence."""
    tokens_per_second_per_user: float
    tokens_per_second_per_device: float
    peak_bytes: int
    fits: bool


class Serving(Document):
    """Each figure is from a plan of its own, with the request's layout and `context` tokens in each sequence."""

    context: int
    devices: int
    first_token_seconds: float
    """The prefill of one prompt of `context` tokens, which waits for no other."""
    token_seconds: float
    """At the request's own batch, as is the next figure."""
    tokens_per_second_per_device: float
    batch: int
    largest_batch: int
    """The most sequences whose full caches fit, over all devices. It is 0 if not even one does."""
    points: list[ServedBatch]
    """From the smallest batch to the largest that fits, and the request's own."""
    notes: list[str]
