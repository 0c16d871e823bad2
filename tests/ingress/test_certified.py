"""SNS and PayPal. Their hosts are played on loopback, behind the service's `egress_proxy`."""

import base64
import json
import socketserver
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from paypalrestsdk.notifications import WebhookEvent

from runner.client import InvalidInput
from tests.harness import Server

TOPIC = "arn:aws:sns:eu-west-1:123456789012:orders"
SNS = "https://sns.eu-west-1.amazonaws.com"
PAYPAL = "https://api.paypal.com/v1/notifications/certs"
KEY = rsa.generate_private_key(65537, 2048)


def certificate(days_left):
    name = x509.Name.from_rfc4514_string("CN=signing")
    end = datetime.now(UTC) + timedelta(days_left)
    builder = x509.CertificateBuilder(name, name, KEY.public_key(), 1, end - timedelta(90), end)
    return builder.sign(KEY, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


class Hosts(socketserver.ThreadingTCPServer):
    """A proxy that connects to nothing, and itself answers as whichever host is asked for."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.authority, self.asked = trustme.CA(), []

    def finish_request(self, connection, _):
        host = connection.recv(4096).split()[1].decode().partition(":")[0]
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert(host).configure_cert(tls)
        with tls.wrap_socket(connection, server_side=True) as secure:
            path = secure.recv(8192).split()[1].decode()
            self.asked.append(f"https://{host}{path}")
            status = next((x for x in (302, 404, 500) if f"answers-{x}" in path), 200)
            body = certificate(-1 if "expired" in path else 30)
            head = f"HTTP/1.1 {status} X\r\nLocation: /good.pem\r\nContent-Length: {len(body)}"
            secure.sendall(f"{head}\r\n\r\n".encode() + body)


@pytest.fixture(scope="module")
def hosts():
    with Hosts() as running:
        threading.Thread(target=running.serve_forever, args=[0.02], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture(scope="module")
def service(tmp_path_factory, hosts):
    folder = tmp_path_factory.mktemp("certified")
    hosts.authority.cert_pem.write_to_path(folder / "ca.pem")
    proxy = f"http://127.0.0.1:{hosts.server_address[1]}"
    with Server(folder, env={"SSL_CERT_FILE": str(folder / "ca.pem")}, egress_proxy=proxy) as one:
        one.deploy("echo", "def handler(payload):\n    return [payload.event, payload.meta]")
        yield one


@pytest.fixture
def source(service, hosts, name):
    service.client.install(name, "echo")
    hosts.asked.clear()
    return lambda scheme, secret: service.client.put_source(name, "in", scheme, [secret]).url


def signature_of(text, algorithm=hashes.SHA256):
    return base64.b64encode(KEY.sign(text.encode(), padding.PKCS1v15(), algorithm())).decode()


def ago(hours):
    return f"{datetime.now(UTC) - timedelta(hours=hours):%Y-%m-%dT%H:%M:%S}.000Z"


def sns_message(version="2", cert=f"{SNS}/good.pem", **fields):
    """SNS signs each field's name and value on a line each, in the order of the names."""
    usual = {"Type": "Notification", "MessageId": "m1", "TopicArn": TOPIC, "Message": "Zoë\n1"}
    fields = usual | {"Timestamp": ago(0)} | fields
    text = "".join(f"{name}\n{fields[name]}\n" for name in sorted(fields) if fields[name])
    signature = signature_of(text, hashes.SHA1 if version == "1" else hashes.SHA256)
    return fields | {"SignatureVersion": version, "Signature": signature, "SigningCertURL": cert}


def confirmation(at=f"{SNS}/?Action=ConfirmSubscription&Token=t1", **fields):
    return sns_message(**{"Type": "SubscriptionConfirmation"} | fields, SubscribeURL=at, Token="t1")


def post_sns(web, url, message):
    headers = {"content-type": "text/plain; charset=UTF-8"}
    return web.post(url, content=json.dumps(message), headers=headers)


@pytest.mark.parametrize(("version", "subject"), [("1", None), ("2", "An order")])
def test_an_sns_notification_is_parsed_and_runs_once(service, source, web, version, subject):
    url, message = source("sns", TOPIC), sns_message(version, Subject=subject, Timestamp=ago(1))
    taken = post_sns(web, url, message)
    assert taken.status_code == 200
    event, meta = service.wait(taken.json()["correlation_id"]).runs[0].result
    assert (event, meta["type"], meta["event_id"]) == (message, "Notification", "m1")
    assert post_sns(web, url, message).json()["duplicate"]


def test_a_changed_stale_or_unsigned_sns_message_is_refused(service, source, web, name):
    url = source("sns", TOPIC)
    wrong = [
        sns_message() | {"Message": "Zoë\n2"},
        sns_message() | {"Subject": "added"},
        sns_message() | {"Signature": "é"},
        sns_message() | {"SignatureVersion": "3"},
        sns_message(Timestamp=ago(3)),
        sns_message(cert=f"{SNS}/expired.pem"),
        sns_message(cert=f"{SNS}/answers-404.pem"),
        sns_message(cert=f"{SNS}/answers-302.pem"),
        {"raw": "delivery"},
    ]
    assert [post_sns(web, url, each).status_code for each in wrong] == [401] * len(wrong)
    assert post_sns(web, url, sns_message(cert=f"{SNS}/answers-500.pem")).status_code == 503
    assert service.client.events(tenant=name).items == []


def test_only_the_sources_own_topic_is_confirmed(service, source, hosts, web, name):
    url = source("sns", TOPIC)
    strangers = confirmation(TopicArn=TOPIC.replace("1234", "9999"), cert=f"{SNS}/other.pem")
    assert post_sns(web, url, strangers).status_code == 401
    assert hosts.asked == []
    forged = confirmation() | {"Token": "t2"}
    elsewhere = confirmation(at="https://sender.invalid/?Action=ConfirmSubscription")
    assert [post_sns(web, url, each).status_code for each in (forged, elsewhere)] == [401, 401]
    assert post_sns(web, url, confirmation(Type="UnsubscribeConfirmation")).status_code == 200
    assert not any("Confirm" in each for each in hosts.asked)
    assert post_sns(web, url, confirmation()).status_code == 200
    assert hosts.asked[-1] == f"{SNS}/?Action=ConfirmSubscription&Token=t1"
    assert post_sns(web, url, confirmation(at=f"{SNS}/?answers-500")).status_code == 503
    assert service.client.events(tenant=name).items == []
    with pytest.raises(InvalidInput, match="topic's ARN"):
        source("sns", "orders")


def post_paypal(web, url, webhook_id="WH-1", hours=0, cert=f"{PAYPAL}/CERT-1", change=str):
    body, at = json.dumps({"id": "e1", "event_type": "PAYMENT.SALE.COMPLETED"}), ago(hours)
    headers = {
        "paypal-transmission-id": "t1",
        "paypal-transmission-time": at,
        "paypal-transmission-sig": signature_of(
            WebhookEvent._get_expected_sig("t1", at, webhook_id, body)
        ),
        "paypal-cert-url": cert,
        "paypal-auth-algo": "SHA256withRSA",
    }
    return web.post(url, content=change(body), headers=headers)


def test_paypal_is_taken_for_its_own_webhook_and_no_handler_sees_its_proof(service, source, web):
    url = source("paypal", "WH-1")
    taken = post_paypal(web, url)
    assert taken.status_code == 200
    _, meta = service.wait(taken.json()["correlation_id"]).runs[0].result
    assert (meta["type"], meta["event_id"]) == ("PAYMENT.SALE.COMPLETED", "e1")
    assert "paypal-transmission-sig" not in meta["headers"]
    wrong = [{"webhook_id": "WH-2"}, {"hours": 80}, {"change": lambda x: x.replace("e1", "e2")}]
    assert [post_paypal(web, url, **each).status_code for each in wrong] == [401] * 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url.replace("https", "http"),
        lambda url: url.replace(".com/", ".com.sender.invalid/"),
        lambda url: url.replace(".com/", ".com@sender.invalid/"),
        lambda url: url.replace(".com/", ".com:8443/"),
        lambda url: url.replace("eu-west-1", "s3-eu-west-1").replace("api.", "www."),
        lambda url: url.replace("//", "//x"),
        lambda url: url + "/../x",
        lambda url: url + "?x",
    ],
)
def test_no_certificate_is_fetched_from_any_other_place(source, hosts, web, spoil):
    message = sns_message(cert=spoil(f"{SNS}/good.pem"))
    assert post_sns(web, source("sns", TOPIC), message).status_code == 401
    url = source("paypal", "WH-1")
    assert post_paypal(web, url, cert=spoil(f"{PAYPAL}/CERT-1")).status_code == 401
    assert hosts.asked == []


def test_a_certificate_is_fetched_once_and_a_stranger_causes_few_fetches(source, hosts, web, name):
    url = source("paypal", "WH-1")

    def status(ending):
        return post_paypal(web, url, cert=f"{PAYPAL}/{ending}").status_code

    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(status, [name] * 40)) == {200}
        assert hosts.asked == [f"{PAYPAL}/{name}"]
        assert set(pool.map(status, [f"answers-404-{n}" for n in range(100)])) == {401, 503}
    assert status(name) == 200
