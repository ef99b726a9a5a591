"""Epoch seconds to and from protobuf's Timestamp."""

from google.protobuf.timestamp_pb2 import Timestamp


def timestamp(time: float | None) -> Timestamp | None:
    return None if time is None else Timestamp(seconds=int(time // 1), nanos=int(time % 1 * 1e9))


def seconds(time: Timestamp) -> float:
    return time.seconds + time.nanos / 1e9
