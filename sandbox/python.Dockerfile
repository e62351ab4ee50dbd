# Python gates. A gate has no network, so whatever its checks import must be installed here.
FROM python:3.13-slim
RUN pip install --no-cache-dir pytest
# COPY requirements.txt /tmp/
# RUN pip install --no-cache-dir -r /tmp/requirements.txt
ENV PYTHONDONTWRITEBYTECODE=1
