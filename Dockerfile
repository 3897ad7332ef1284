# An image with the `megalith` command, the Python package and MPICH, for Docker, Podman and
# Apptainer. It has not been built. docs/guides/install.md has the commands, also for CUDA.
ARG BUILD_IMAGE=docker.io/library/debian:12
ARG RUN_IMAGE=docker.io/library/debian:12-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
# The wheel finds its MPI at run time, so the build needs none.
RUN scripts/wheel.sh -DMEGALITH_MPI=OFF

# It must be the same distribution, since the wheel is for one version of Python and of the C library.
FROM ${RUN_IMAGE}
ARG EXTRAS=mpich
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists/*
# Apptainer runs as the caller, on a read-only image, with the caller's home folder. So all is in /opt.
RUN --mount=type=bind,from=build,source=/source/build/wheel,target=/wheel \
    python3 -m venv /opt/megalith \
    && /opt/megalith/bin/pip install --no-cache-dir "$(echo /wheel/*.whl)[${EXTRAS}]"
ENV PATH=/opt/megalith/bin:${PATH} LANG=C.UTF-8
# These have NVIDIA's container runtime bring in the host's driver.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["megalith", "--help"]
