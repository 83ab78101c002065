"""Verifies a token offline, knowing only where its issuer's documents are.

verify_token.py URL AUDIENCE <TOKEN
"""

import json
import sys
import urllib.request

import jwt

urllib.request.install_opener(urllib.request.build_opener(urllib.request.ProxyHandler({})))
with urllib.request.urlopen(f"{sys.argv[1]}/.well-known/openid-configuration") as reply:
    discovery = json.load(reply)
with urllib.request.urlopen(discovery["jwks_uri"]) as reply:
    keys = jwt.PyJWKSet.from_dict(json.load(reply))
token = sys.stdin.read().strip()
claims = jwt.decode(
    token,
    keys[jwt.get_unverified_header(token)["kid"]].key,
    algorithms=discovery["id_token_signing_alg_values_supported"],
    audience=sys.argv[2],
    issuer=discovery["issuer"],
    options={"require": ["iss", "sub", "aud", "iat", "exp"]},
)
print(json.dumps(claims))
