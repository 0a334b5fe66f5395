from hlosim.hlo.text.protos import unprinted_fields


def field(number, content):
    """Protobuf's encoding of a short field with a length."""
    return bytes([number << 3 | 2, len(content)]) + content


def test_shardings_and_the_device_assignment_are_kept_and_nothing_else():
    kept = field(12, b"out") + field(14, b"first") + field(14, b"") + field(15, b"devices")
    assert unprinted_fields(field(1, b"name") + field(3, b"body") + kept, "a proto") == kept
