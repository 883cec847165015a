// An OPC UA server on node-opcua: node opcua.js PORT FOLDER. Clients' certificates are trusted in FOLDER/pki.
// A line `NAME VALUE [STATUS [AGE_S]]` on standard input sets a node, and each write is printed as `NAME VALUE`.
const ua = require("node-opcua");
const [port, folder] = process.argv.slice(2);
const TYPES = {
  temperature: "Double", target: "Int16", output: "Float", command: "Float", heartbeat: "UInt16", remote: "Boolean",
  small: "Byte", locked: "Float",
};
const held = {};

function set(name, value, status = "Good", age = 0) {
  held[name] = new ua.DataValue({
    value: { dataType: TYPES[name], value: TYPES[name] === "Boolean" ? Boolean(value) : value },
    statusCode: ua.StatusCodes[status],
    sourceTimestamp: new Date(Date.now() - 1000 * age),
  });
}

async function main() {
  const manager = (name) => new ua.OPCUACertificateManager({ rootFolder: `${folder}/${name}`, keySize: 2048 });
  const server = new ua.OPCUAServer({
    port: Number(port), host: "127.0.0.1", hostname: "127.0.0.1",
    serverCertificateManager: manager("pki"), userCertificateManager: manager("users"),
    userManager: { isValidUser: (user, password) => user === "bumpless" && password === "right" },
  });
  await server.initialize();
  const space = server.engine.addressSpace, namespace = space.registerNamespace("urn:oven");
  for (const [name, dataType] of Object.entries(TYPES)) {
    set(name, 0);
    const access = name === "locked" ? "CurrentRead" : "CurrentRead | CurrentWrite";
    namespace.addVariable({
      organizedBy: space.rootFolder.objects, nodeId: `s=${name}`, browseName: name, dataType,
      accessLevel: access, userAccessLevel: access, minimumSamplingInterval: 100,
      value: {
        timestamped_get: () => held[name],
        timestamped_set: (written, done) => {
          set(name, written.value.value);
          console.log(name, Number(written.value.value));
          done(null, ua.StatusCodes.Good);
        },
      },
    });
  }
  require("readline").createInterface({ input: process.stdin })
    .on("line", (line) => {
      const [name, value, ...rest] = line.split(" ");
      set(name, Number(value), ...rest);
    })
    .on("close", () => process.exit());
  await server.start();
  console.log("ready");
}

main();
