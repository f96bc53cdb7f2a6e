//! HTTPS, signing in, paging and routing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::{Value, json};
use tenon_tests::https::HttpsListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{Call, LOCATION, PASSWORD, SUBSCRIPTION, State, TENANT, market};

const ACCESS_TOKEN: &str = "not-a-real-token";

pub struct Request {
    pub method: Method,
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: Value,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Value,
}

impl Reply {
    pub fn new(status: u16, body: Value) -> Self {
        Self { status, headers: vec![], body }
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::new(status, json!({"error": {"code": code, "message": message}}))
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

/// Returns the server and its CA's certificate.
pub async fn start(state: Arc<Mutex<State>>) -> (AbortOnDropHandle<()>, String) {
    let mut ca = CertificateParams::default();
    (ca.is_ca, ca.key_usages) = (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
    ca.distinguished_name.push(DnType::CommonName, "Fake Azure");
    let (ca, key) =
        (CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
    let mut certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    certificate.use_authority_key_identifier_extension = true;
    let certificate = certificate.signed_by(&key, &ca).unwrap().pem();

    let listener = HttpsListener::bind(certificate.as_bytes(), key.serialize_pem().as_bytes()).await;
    state.lock().url = listener.url();
    let router =
        axum::Router::new().fallback(move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let form = |bytes: &[u8]| url::form_urlencoded::parse(bytes).into_owned().collect();
            let (query, path) = (form(uri.query().unwrap_or_default().as_bytes()), uri.path().replace("//", "/"));
            let request =
                Request { method, path, query, headers, body: serde_json::from_slice(&body).unwrap_or_default() };
            let mut state = state.lock();
            let reply = match request.path.strip_suffix("/oauth2/v2.0/token") {
                Some(tenant) => state.sign_in(tenant, &form(&body)),
                None if request.path == "/api/retail/prices" => state.prices(&request),
                None => state.resource_manager(&request),
            };
            let response =
                axum::http::Response::builder().status(reply.status).header("content-type", "application/json");
            let response =
                reply.headers.into_iter().fold(response, |response, (name, value)| response.header(name, value));
            response.body(if reply.body.is_null() { String::new() } else { reply.body.to_string() }).unwrap()
        });
    let server = axum::serve(listener, router);
    (AbortOnDropHandle::new(tokio::spawn(async { server.await.unwrap() })), ca.pem())
}

impl State {
    fn sign_in(&self, tenant: &str, form: &HashMap<String, String>) -> Reply {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let is_known = [field("client_secret"), field("client_assertion")].contains(&PASSWORD);
        if is_known && tenant[1..] == *TENANT && field("scope") == format!("{}/.default", self.url) {
            Reply::new(
                200,
                json!({"token_type": "Bearer", "expires_in": 3600, "ext_expires_in": 3600, "access_token": ACCESS_TOKEN}),
            )
        } else {
            Reply::new(
                401,
                json!({"error": "invalid_client", "error_description": "AADSTS7000215: the secret is wrong"}),
            )
        }
    }

    /// One page, and the link to the next.
    fn page(&self, request: &Request, all: Vec<Value>, length: usize) -> (Vec<Value>, Option<String>) {
        let start = request.query.get("$skip").map_or(0, |count| count.parse().unwrap());
        let mut query = request.query.clone();
        query.insert("$skip".into(), (start + length).to_string());
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let link = format!("{}{}?{query}", self.link_origin.as_ref().unwrap_or(&self.url), request.path);
        let link = (start + length < all.len()).then_some(link);
        (all.into_iter().skip(start).take(length).collect(), link)
    }

    fn prices(&mut self, request: &Request) -> Reply {
        let start = request.query.get("$skip").map_or(0, |count| count.parse().unwrap());
        self.price_requests.push(start);
        if start > 0 && self.throttled_price_pages > 0 {
            self.throttled_price_pages -= 1;
            return Reply::error(429, "TooManyRequests", "Slow down.")
                .with("x-ms-ratelimit-retailprices-retry-after", 1);
        }
        if request.headers.contains_key("authorization") {
            return Reply::error(400, "BadRequest", "the price list was sent a token");
        }
        let is_here = request
            .query
            .get("$filter")
            .is_some_and(|filter| filter.contains(&format!("armRegionName eq '{LOCATION}'")));
        let (items, link) = self.page(request, if is_here { market::prices() } else { vec![] }, 60);
        Reply::new(200, json!({"BillingCurrency": "USD", "Count": items.len(), "Items": items, "NextPageLink": link}))
    }

    fn resource_manager(&mut self, request: &Request) -> Reply {
        self.advance();
        let mut faults = self.http_faults.iter_mut();
        let fault = faults
            .find(|it| it.times > 0 && it.method == request.method && request.path.contains(it.path))
            .map(|fault| {
                fault.times -= 1;
                fault.clone()
            });
        let reply =
            if request.headers.get("authorization").is_none_or(|token| *token != format!("Bearer {ACCESS_TOKEN}")) {
                Reply::error(401, "InvalidAuthenticationToken", "The access token is invalid.")
            } else if !request.query.contains_key("api-version") {
                Reply::error(400, "MissingApiVersionParameter", "The api-version query parameter is required.")
            } else if !request.path.starts_with(&format!("/subscriptions/{SUBSCRIPTION}/")) {
                Reply::error(404, "SubscriptionNotFound", "The subscription could not be found.")
            } else if let Some(fault) = fault {
                if fault.after_effect {
                    self.route(request);
                }
                let reply = Reply::error(fault.status, fault.code, "The test has asked for this error.");
                if fault.retry_after > 0 { reply.with("retry-after", fault.retry_after) } else { reply }
            } else {
                self.route(request)
            };
        self.calls.push(Call {
            method: request.method.to_string(),
            path: request.path.clone(),
            request: request.body.clone(),
            status: reply.status,
            reply: reply.body.clone(),
            at: Instant::now(),
        });
        let budget = match request.method {
            Method::GET => "x-ms-ratelimit-remaining-subscription-reads",
            _ => "x-ms-ratelimit-remaining-subscription-writes",
        };
        reply.with("x-ms-request-id", self.calls.len()).with(budget, 199)
    }

    fn route(&mut self, request: &Request) -> Reply {
        let (path, lower) = (&request.path, request.path.to_lowercase());
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        let list = |all: Vec<Value>, length| {
            let (value, link) = self.page(request, all, length);
            Reply::new(200, json!({"value": value, "nextLink": link}))
        };
        let absent = || Reply::error(404, "ResourceNotFound", &format!("The resource {path} was not found."));
        match (request.method.as_str(), &lower.rsplit('/').take(3).collect::<Vec<_>>()[..]) {
            ("GET", ["skus", ..]) => list(self.skus.clone(), 8),
            ("GET", ["permissions", ..]) => list(vec![json!({"actions": ["*"], "notActions": self.not_actions})], 100),
            ("GET", ["usages", LOCATION, _]) => list(self.usages(), 100),
            ("GET", ["nodeimageversions", LOCATION, _]) => list(self.shared_images(), 100),
            ("GET", ["versions", definition, _]) => {
                self.community_images(definition).map_or_else(absent, |all| list(all, 100))
            }
            ("GET", [id, kind @ ("operations" | "operationresults"), _]) => self.operation(id, *kind == "operations"),
            ("GET", ["machines", ..]) if self.get(parent).is_null() => {
                Reply::error(404, "NotFound", "There is no such agent pool.")
            }
            (
                "GET",
                [
                    kind @ ("machines"
                    | "virtualmachines"
                    | "networkinterfaces"
                    | "loadbalancers"
                    | "networksecuritygroups"),
                    ..,
                ],
            ) => list(self.all(kind).into_iter().map(|it| self.shown(it)).collect(), 4),
            ("GET", ["instanceview", ..]) if !self.get(parent).is_null() => Reply::new(200, self.instance_view(parent)),
            ("GET", _) if !self.get(path).is_null() => Reply::new(200, self.shown(self.get(path))),
            ("PUT", [_, "machines", _]) if request.headers.contains_key("batchputmachine") => {
                self.put_machines(request)
            }
            ("PUT", [_, "machines", _]) => self.put_machine(request),
            ("POST", ["deletemachines", ..]) => self.delete_machines(&request.body),
            ("PUT", [_, "virtualmachines", _]) => self.put_vm(request),
            ("PUT", [_, "networkinterfaces", _]) => self.put_interface(request),
            ("PUT", [_, "extensions", _]) => self.put_extension(request),
            ("PATCH", _) if !self.get(path).is_null() => self.patch(request),
            ("DELETE", [_, "virtualmachines" | "networkinterfaces", _]) => self.delete(path),
            _ => absent(),
        }
    }
}
