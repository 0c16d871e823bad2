"""A CRM whose OAuth server is Django OAuth Toolkit. Give it a folder and the callback's URL."""

import json
import sys
from pathlib import Path
from wsgiref.simple_server import make_server

import django
from django.conf import settings

FOLDER = Path(sys.argv[1])
settings.configure(
    SECRET_KEY="for a test",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": FOLDER / "crm.sqlite"}},
    MIDDLEWARE=[f"{__name__}.signed_in"],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    STATIC_URL="/static/",
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    USE_TZ=True,
    OAUTH2_PROVIDER={
        "SCOPES": {"contacts.write": "Change your contacts"},
        "PKCE_REQUIRED": True,
        "ROTATE_REFRESH_TOKEN": True,
        "REFRESH_TOKEN_REUSE_PROTECTION": True,
    },
)
django.setup()

from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.core.servers.basehttp import ThreadedWSGIServer  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.http import JsonResponse  # noqa: E402
from django.urls import include, path  # noqa: E402
from django.utils import timezone  # noqa: E402
from oauth2_provider.models import AccessToken, Application, RefreshToken  # noqa: E402
from oauth2_provider.oauth2_backends import get_oauthlib_core  # noqa: E402

contacts = {}


def signed_in(respond):
    def as_the_only_user(request):
        request.user = User.objects.get()
        return respond(request)

    return as_the_only_user


def synced_contacts(request):
    is_valid, _ = get_oauthlib_core().verify_request(request, scopes=["contacts.write"])
    if not is_valid:
        return JsonResponse({}, status=401)
    if request.method == "DELETE":
        contacts.clear()
    else:
        contact = json.loads(request.body)
        contacts[contact["id"]] = contact
    return JsonResponse({"contacts": len(contacts)})


def expire(_):
    return JsonResponse({"expired": AccessToken.objects.update(expires=timezone.now())})


def look(_):
    live = RefreshToken.objects.filter(revoked=None).count()
    return JsonResponse(
        {"contacts": len(contacts), "issued": RefreshToken.objects.count(), "live": live}
    )


urlpatterns = [
    path("", include("oauth2_provider.urls")),
    path("workspaces/acme", lambda _: JsonResponse({})),
    path("acme/synced-contacts", synced_contacts),
    path("test/expire", expire),
    path("test/look", look),
]

call_command("migrate", verbosity=0)
User.objects.create_user("owner")
Application.objects.create(
    name="CRM sync",
    client_id="crm-sync",
    client_secret="the client's secret",
    client_type="confidential",
    authorization_grant_type="authorization-code",
    redirect_uris=sys.argv[2],
)
server = make_server("127.0.0.1", 0, get_wsgi_application(), ThreadedWSGIServer)
print(server.server_port, flush=True)
server.serve_forever()
