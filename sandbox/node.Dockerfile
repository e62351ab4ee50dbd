# Node gates. `node --test --test-reporter=junit` writes reports with nothing more installed.
FROM node:22-slim
ENV CI=true NPM_CONFIG_UPDATE_NOTIFIER=false
