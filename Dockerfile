FROM python:3.11-slim AS base
ENV PYTHONUNBUFFERED=1 BUMPLESS_DATA=/data
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home bumpless \
    && install --directory --owner=bumpless --mode=700 /data /secrets /runs
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir .

FROM base AS trainer
# PyPI's torch brings gigabytes of CUDA libraries. For a GPU: --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# hadolint ignore=DL3013 # it takes the extra for an unpinned package; the ranges are in pyproject.toml
RUN pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX" "torch>=2.6,<3" \
    && pip install --no-cache-dir ".[train]"
USER 10001
WORKDIR /runs
ENTRYPOINT ["bumpless"]
CMD ["train", "/source/policies/heater/train.yaml", "--out", "/runs"]

FROM base AS connector
# hadolint ignore=DL3013 # as above
RUN pip install --no-cache-dir ".[opcua,modbus,mqtt,bacnet]"
USER 10001
ENTRYPOINT ["bumpless"]
CMD ["connect", "/connect/connect.yaml"]

# Last, so that a plain `docker build` gives the image without torch.
FROM base AS service
USER 10001
EXPOSE 8000
# It asks itself and sends no key, so its certificate need not name 127.0.0.1. Docker may hand it a proxy.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import httpx, os; httpx.get(('https' if os.getenv('BUMPLESS_TLS_CERT') else 'http') + '://127.0.0.1:8000/readyz', verify=False, trust_env=False, timeout=4).raise_for_status()"]
ENTRYPOINT ["bumpless"]
CMD ["serve", "/source/policies", "--host", "0.0.0.0"]
