# Python gates. A project's own dependencies come from `prepare`, as in contracts/pytest.yaml.
FROM python:3.13-slim
RUN pip install --no-cache-dir pytest
