"""Input past each stated limit, some of it small on the wire and huge once read."""

import io
import json
import socket
import struct
import zipfile
import zlib
from contextlib import suppress
from functools import partial

from onnx import helper

from bumpless.bundle import archive
from tests.support.bad_input.fuzzing import PLANT
from tests.support.plants import onnx_model, rehashed
from tests.support.server import BUMPLESS
from tests.support.waiting import eventually

MB = 1 << 20
CAP_MB = 1024
CAPPED = ["prlimit", f"--data={CAP_MB * MB}", *BUMPLESS]  # each process of the service inherits it
INFER = "/v2/models/oven/infer"


def cases(server):
    """Each is a name, a call that gives the service's message, and words that this must hold."""
    post, upload = partial(_send, server, "POST"), partial(_send, server, "PUT", "/policies/oven-new")
    files = archive.read_files(server.policies.parent / "oven-new")

    def bundle_with(name, content):
        return partial(upload, _deflated(rehashed(files, name, content)))

    def plant_file(text):
        return partial(_replace_plant_file, server, text)

    def batch(item, count):
        return partial(post, "/act/batch", b'{"requests":[%s]}' % _listed(item, count))

    yield "A header that never ends", partial(_endless_header, server), "header"
    yield "`/act`: 100 MB, of no declared length", partial(post, "/act", iter([bytes(MB)] * 100)), "larger than"
    yield "`/act`: nested 100,000 deep", partial(post, "/act", b'{"state":' + b"[" * 100_000), "recursion"
    yield "`/outcomes`: 2 MB", partial(post, "/outcomes", bytes(2 * MB)), "larger than"
    yield "Batch: 65 MB", partial(post, "/act/batch", bytes(65 * MB)), "larger than"
    yield "Batch: 10,001 requests", batch(b'{"device":"a","state":[1,2]}', 10_001), "at most"
    yield "Batch: 5 million requests", batch(b"0", 5_000_000), "at most"
    yield "Batch: 20 million values", batch(b'{"state":[%s]}' % _listed(b"[]", 2000), 10_000), "values"
    yield "V2: gzip of 2 GB", partial(post, INFER, _gzip_of_zeros(2048), {"Content-Encoding": "gzip"}), "larger than"
    tensors = [{"name": name, "shape": [1 << 40], "datatype": "FP64", "data": []} for name in ("state", "device")]
    yield "V2: a shape of 10¹²", partial(post, INFER, json.dumps({"inputs": tensors}).encode()), "at most"

    yield "Zip: 129 MB", partial(upload, bytes(129 * MB)), "larger than"
    bomb = _deflated({**files, archive.ACTOR: bytes(129 * MB)})
    yield "Zip: 129 MB once unpacked", partial(upload, bomb), "larger than"
    understated = bomb.replace(struct.pack("<I", 129 * MB), struct.pack("<I", 1000))
    yield "Zip: the same, claiming 1 KB", partial(upload, understated), "CRC"
    yield "Zip: 2 million entries", partial(upload, _crowded_zip(2_000_000)), "entries"
    lists = b'{"training":{"a":[%s]}}' % _listed(b"[]", 20_000_000)
    yield "Manifest: 20 million values", bundle_with(archive.MANIFEST, lists), "values"
    yield "Monitor: 20 million values", bundle_with(archive.MONITOR, lists), "values"

    actor = files[archive.ACTOR]
    yield "ONNX: 65 MB", bundle_with(archive.ACTOR, bytes(65 * MB)), "larger than"
    yield "ONNX: 20,001 nodes", bundle_with(archive.ACTOR, _with_empty_nodes(actor, 20_000)), "nodes"
    yield "ONNX: 30 million nodes", bundle_with(archive.ACTOR, _with_empty_nodes(actor, 30_000_000)), "more"
    yield "ONNX: makes a tensor of 40 GB", bundle_with(archive.ACTOR, _greedy_model()), "the model"

    yield "YAML: 2 MB", plant_file(PLANT + "#" * 2 * MB), "larger than"
    yield "YAML: nested 100,000 deep", plant_file("a: " + "[" * 100_000), "deeper than"
    yield "YAML: 500,000 values", plant_file(f"a: [{'0,' * 500_000}]"), "values"
    yield "YAML: aliases to 10⁹ values", plant_file(_tenfold(9)), "values"


def _send(server, method, path, body, headers=None):
    response = server.http.request(method, path, content=body, headers=headers)
    assert response.is_client_error, response.text
    return response.text


def _endless_header(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as caller:
        with suppress(ConnectionError):
            caller.sendall(b"GET /healthz HTTP/1.1\r\nCookie: ")
            for _ in range(50):
                caller.sendall(b"x" * MB)
            caller.sendall(b"\r\n\r\n")
        return caller.recv(1000).decode().lower()


def _replace_plant_file(server, text):
    """The service says what is wrong, and keeps the file that it has."""
    path, draft = server.policies / "plant.yaml", server.policies / "draft"

    def problems_after(content, expected):
        draft.write_text(content)
        draft.replace(path)
        return eventually(lambda: bool(found := server.get("/plants/oven")["problems"]) == expected and [found], 120)

    [[message]] = problems_after(text, True)
    problems_after(PLANT, False)
    return message


def _listed(item, count):
    return (item + b",") * (count - 1) + item


def _tenfold(levels):
    return "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(levels))


def _deflated(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as made:
        for name, content in files.items():
            made.writestr(name, content)
    return buffer.getvalue()


def _gzip_of_zeros(megabytes):
    """One flushed piece, again and again. It lacks its end, which nobody should get to."""
    packer = zlib.compressobj(wbits=31)
    first, later = (packer.compress(bytes(MB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + later * (megabytes - 1)


def _crowded_zip(entries):
    """Its table of contents lists one file again and again."""
    one = archive.zip_files({"a": b""})
    start, end = one.index(b"PK\1\2"), one.index(b"PK\5\6")
    contents = one[start:end] * entries
    return one[:start] + contents + one[end : end + 12] + struct.pack("<IIH", len(contents), start, 0)


def _with_empty_nodes(model, count):
    """Protobuf merges a repeated message, so a second graph adds its nodes to the first."""
    length = bytes(2 * count >> shift & 0x7F | 0x80 for shift in range(0, 28, 7)) + b"\0"
    return model + b"\x3a" + length + b"\x0a\x00" * count


def _greedy_model():
    nodes = [
        helper.make_node("Cast", ["size"], ["shape"], to=7),
        helper.make_node("Expand", ["one", "shape"], ["huge"]),
        helper.make_node("ReduceSum", ["huge"], ["total"], keepdims=0),
        helper.make_node("Gemm", ["state", "weights", "total"], ["action"]),
    ]
    return onnx_model(nodes, {"state": ["n", 2]}, {"action": ["n", 1]}, size=[1e5, 1e5], one=1, weights=[[1], [1]])
