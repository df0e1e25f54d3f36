"""OAuth to the server."""

from typing import Annotated

from pydantic import ConfigDict, Field

from mcpfleet.api.base import Model, ObjectName, exactly_one, rule, rules

Url = Annotated[str, Field(pattern=r"^https?://[^/?#@\s]+(/[^#\s]*)?$", max_length=2048)]
Scope = Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$", max_length=512)]

_Parameter = Annotated[str, Field(max_length=2048)]
_OUR_PARAMETERS = [
    *("response_type", "response_mode", "client_id", "redirect_uri", "scope", "state", "resource"),
    *("audience", "code_challenge", "code_challenge_method", "request", "request_uri"),
]
# Otherwise the server would choose, through the scopes that it asks for, which API's token it gets.
_NAMES_THE_API = rule(
    "!has(self.sendResource) || self.sendResource || "
    "(!has(self.resource) && (has(self.audience) || (has(self.scopes) && size(self.scopes) > 0)))",
    "sendResource: false needs scopes or audience, and takes no resource",
)


class Grant(Model):
    issuer: Url | None = None
    """The only authorization server that may be used, whichever the MCP server names."""
    scopes: list[Scope] = Field([], max_length=64)
    """The scopes to ask for, one to an item. Default: those that the server asks for."""
    resource: str | None = Field(None, pattern=r"^\S+$", max_length=2048)
    """The resource indicator. Default: the one that the server publishes, or else its url."""
    send_resource: bool = True
    """False sends no resource indicator, as Entra ID needs. Then scopes or audience must name the API."""
    audience: str | None = Field(None, pattern=r"^\S+$", max_length=2048)
    """The API's identifier, for issuers such as Auth0 that take it as the parameter audience."""


class ClientCredentials(Grant):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule("!(has(self.issuer) && has(self.tokenUrl))", "set issuer or tokenUrl, not both"),
            _NAMES_THE_API,
        )
    )

    secret_name: ObjectName
    """A Secret with the keys clientId and clientSecret. They go only to issuer or tokenUrl."""
    token_url: Url | None = None
    """The token endpoint, in place of issuer and discovery."""


class Login(Grant):
    # Otherwise a server-side apply that removes its last field turns it into null, and is refused.
    model_config = ConfigDict(json_schema_extra={"x-kubernetes-map-type": "atomic"} | rules(_NAMES_THE_API))

    secret_name: ObjectName | None = None
    """The Secret in which `mcpfleet login` stores the tokens. Default: <name>-login.

    With perCaller, it is a Secret with the clientId and any clientSecret of a client that you registered.
    """
    per_caller: bool = False
    """Each caller logs in for themselves, and their calls carry their own token."""
    assume_pkce: bool = False
    """Use PKCE although the issuer's metadata does not list it, as Entra ID's does not."""
    parameters: dict[str, _Parameter] = Field(
        {},
        max_length=16,
        json_schema_extra=rules(
            rule(
                f"self.all(name, !(name in {_OUR_PARAMETERS}))",
                f"mcpfleet controls these itself: {', '.join(_OUR_PARAMETERS)}",
            )
        ),
    )
    """More parameters for the consent page, such as access_type or prompt. An empty value omits one."""


class Auth(Model):
    model_config = ConfigDict(json_schema_extra=rules(exactly_one("clientCredentials", "login")))

    client_credentials: ClientCredentials | None = None
    """Get tokens with the client credentials grant."""
    login: Login | None = None
    """Use tokens that a person granted with `mcpfleet login`."""

    def secret_name(self, service: str) -> str:
        """The one Secret that this service's OAuth reads."""
        grant = self.client_credentials or self.login
        return (grant and grant.secret_name) or f"{service}-login"
