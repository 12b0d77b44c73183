FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/reins \
    && /opt/reins/bin/pip install --no-cache-dir --constraint constraints.txt ".[all]"

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home reins
COPY --from=build /opt/reins /opt/reins
WORKDIR /home/reins
COPY examples examples
ENV PATH=/opt/reins/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
CMD ["reins", "worker", "examples.research:app"]
