apiVersion: 1
providers:
  - {name: Bumpless, type: file, options: {path: /etc/bumpless}}
