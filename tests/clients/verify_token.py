"""Verifies a token offline, knowing only where the server is.

verify_token.py URL <TOKEN
"""

import json
import sys
import urllib.request

import jwt

urllib.request.install_opener(urllib.request.build_opener(urllib.request.ProxyHandler({})))
with urllib.request.urlopen(f"{sys.argv[1]}/.well-known/openid-configuration") as reply:
    discovery = json.load(reply)
token = sys.stdin.read().strip()
claims = jwt.decode(
    token,
    jwt.PyJWKClient(discovery["jwks_uri"]).get_signing_key_from_jwt(token).key,
    algorithms=discovery["id_token_signing_alg_values_supported"],
    audience="rackboot",
    issuer=discovery["issuer"],
    options={"require": ["iss", "sub", "aud", "iat", "exp"]},
)
print(json.dumps(claims))
