"""Who may write."""

from typing import Annotated

from fastapi import Depends, HTTPException, params
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from stackqual.domain.roles import Role
from stackqual.services.tokens import holder_of
from stackqual.web.parameters import AppContext

_bearer = HTTPBearer(auto_error=False, description="A token from `stackqual token create`.")
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def needs(role: Role) -> params.Depends:
    """The dependency's value is the token's name."""

    def check(context: AppContext, credentials: _Credentials) -> str:
        if credentials is None:
            message = "Send `Authorization: Bearer` with a token from `stackqual token create`."
            raise HTTPException(401, message, _CHALLENGE)
        held = holder_of(context, credentials.credentials)
        if held is None:
            raise HTTPException(401, "The token is not known here.", _CHALLENGE)
        if not held.role.includes(role):
            raise HTTPException(403, f"This needs the role {role}, and the token has {held.role}.")
        return held.name

    return params.Depends(check)
