"""BACnet device 7 on rusty-bacnet, on 127.0.0.1:PORT.

A line `NAME VALUE` on standard input sets an object. Each change at the connector's priority is printed the same way.
"""

import asyncio
import sys

from rusty_bacnet import BACnetServer, ObjectIdentifier, ObjectType, PropertyIdentifier, PropertyValue

OURS, THE_CONNECTORS = 16, 10
INPUTS = {"temperature": 1, "target": 2, "output": 3}
OBJECTS = {name: ObjectIdentifier(ObjectType.ANALOG_INPUT, number) for name, number in INPUTS.items()} | {
    "remote": ObjectIdentifier(ObjectType.BINARY_INPUT, 1),
    "command": ObjectIdentifier(ObjectType.ANALOG_OUTPUT, 1),
    "heartbeat": ObjectIdentifier(ObjectType.ANALOG_VALUE, 1),
}


async def report_writes(server):
    async def slot(name):
        return (await server.read_property(OBJECTS[name], PropertyIdentifier.PRIORITY_ARRAY, THE_CONNECTORS)).value

    seen = None, None
    while True:
        now = heartbeat, command = await slot("heartbeat"), await slot("command")  # so no beat precedes its command
        if now != seen:  # a command that is written again shows only in its heartbeat
            print("command", "nan" if command is None else command, flush=True)
        if heartbeat != seen[0]:
            print("heartbeat", heartbeat, flush=True)
        seen = now
        await asyncio.sleep(0.02)


async def put(server, name, value):
    if name == "command":
        present = PropertyIdentifier.PRESENT_VALUE
        await server.write_property_local(OBJECTS[name], present, PropertyValue.real(value), OURS, source_object=None)
    elif name == "out_of_service":
        flag = PropertyIdentifier.OUT_OF_SERVICE, PropertyValue.boolean(bool(value))
        await server.write_property_local(OBJECTS["target"], *flag, source_object=None)
    elif (await server.read_property(OBJECTS[name], PropertyIdentifier.OUT_OF_SERVICE)).value is False:
        typed = PropertyValue.enumerated(int(value)) if name == "remote" else PropertyValue.real(value)
        await server.set_present_value_local(OBJECTS[name], typed)


async def main(port):
    server = BACnetServer(7, interface="127.0.0.1", port=port, broadcast_address="127.0.0.1")
    for name, number in INPUTS.items():
        server.add_analog_input(number, name)
    server.add_binary_input(1, "remote")
    server.add_analog_output(1, "command")
    server.add_analog_value(1, "heartbeat")
    await server.start()
    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    print("ready", flush=True)
    reporting = asyncio.create_task(report_writes(server))
    async for line in lines:
        name, value = line.decode().split()
        await put(server, name, float(value))
    reporting.cancel()


asyncio.run(main(int(sys.argv[1])))
