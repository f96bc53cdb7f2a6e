//! Machines, VMs and network interfaces, and the operations that make and delete them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenon_tests::objects::merged;

use crate::server::{Reply, Request};
use crate::state::Operation;
use crate::{LOCATION, POOL, SUBSCRIPTION, State, kubelet, machine_id, subnet_id, text, vm_id};

const OPERATION_TIME: Duration = Duration::from_millis(500);

fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

fn interface_of(vm: &Value) -> &str {
    text(&vm["properties"]["networkProfile"]["networkInterfaces"][0]["id"])
}

/// AKS sends its errors without the envelope.
fn aks_error(status: u16, code: &str, message: &str) -> Reply {
    Reply::new(status, json!({"code": code, "message": message}))
}

impl State {
    /// Returns the operation's URL.
    fn begin(&mut self, resource: &str, deletes: bool, error: Option<Value>) -> String {
        let takes = if resource.contains("/networkInterfaces/") { Duration::ZERO } else { OPERATION_TIME };
        self.operations.push(Operation {
            resource: resource.into(),
            deletes,
            error,
            due: Some(Instant::now() + takes),
        });
        let number = self.operations.len() - 1;
        format!(
            "{}/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/{LOCATION}/operations/{number}?api-version=1",
            self.url
        )
    }

    fn accepted(&mut self, id: &str, error: Option<Value>) -> Reply {
        let url = self.begin(id, false, error);
        Reply::new(201, self.shown(self.get(id))).with("azure-asyncoperation", url).with("retry-after", 0)
    }

    pub(crate) fn operation(&self, number: &str, as_status: bool) -> Reply {
        let operation = &self.operations[number.parse::<usize>().unwrap()];
        let reply = match (operation.due, &operation.error, as_status) {
            (Some(_), _, true) => Reply::new(200, json!({"status": "InProgress"})),
            (None, None, true) => Reply::new(200, json!({"status": "Succeeded"})),
            (None, Some(error), true) => Reply::new(200, json!({"status": "Failed", "error": error})),
            (Some(_), _, false) => Reply::new(202, Value::Null),
            (None, _, false) => Reply::new(204, Value::Null),
        };
        reply.with("retry-after", 1)
    }

    pub(crate) fn advance(&mut self) {
        for number in 0..self.operations.len() {
            let operation = &mut self.operations[number];
            let is_held = self.is_frozen && !operation.resource.contains("/networkInterfaces/");
            if operation.due.take_if(|due| *due <= Instant::now() && !is_held).is_some() {
                let (id, deletes, error) = (operation.resource.clone(), operation.deletes, operation.error.clone());
                if deletes { self.end_deletion(&id) } else { self.end_creation(&id, error) }
            }
        }
    }

    fn end_creation(&mut self, id: &str, error: Option<Value>) {
        let Some(resource) = self.get_mut(id).filter(|it| it["properties"]["provisioningState"] == "Creating") else {
            return;
        };
        resource["properties"]["provisioningState"] = if error.is_some() { "Failed" } else { "Succeeded" }.into();
        let resource = resource.clone();
        let vm = resource["properties"]["resourceId"].as_str().unwrap_or(id);
        if let Some(error) = error {
            if vm != id {
                let outer = if error["code"] == "OperationNotAllowed" { "QuotaExceeded" } else { text(&error["code"]) };
                let error = json!({"code": outer, "message": format!("Message=\"{}\"", text(&error["message"])), "details": [error]});
                self.get_mut(id).unwrap()["properties"]["status"]["provisioningError"] = error;
            }
        } else if vm.contains("/virtualMachines/") && !self.never_join {
            self.kubelets.extend(kubelet::boot(self, &resource).map(|machine| (machine.name.clone(), machine)));
        }
    }

    fn end_deletion(&mut self, id: &str) {
        let vm = self.get(id)["properties"]["resourceId"].as_str().unwrap_or(id).to_owned();
        self.destroy_vm(&vm);
        self.remove(id);
    }

    pub(crate) fn destroy_vm(&mut self, id: &str) {
        let Some(vm) = self.remove(id) else { return };
        self.kubelets.remove(text(&vm["name"]));
        self.resources.retain(|other, _| !other.starts_with(&format!("{}/", id.to_lowercase())));
        if vm["properties"]["networkProfile"]["networkInterfaces"][0]["properties"]["deleteOption"] == "Delete" {
            self.remove(interface_of(&vm));
        }
    }

    /// A resource with what ARM works out from others.
    pub(crate) fn shown(&self, resource: &Value) -> Value {
        let (mut shown, id) = (resource.clone(), text(&resource["id"]));
        if let Some(vm) = self.all("virtualMachines").into_iter().find(|vm| interface_of(vm).eq_ignore_ascii_case(id)) {
            shown["properties"]["virtualMachine"] = json!({"id": vm["id"]});
        }
        let own = self.all("extensions").into_iter().filter(|it| text(&it["id"]).starts_with(&format!("{id}/")));
        if let extensions @ [_, ..] = &own.map(|it| json!({"id": it["id"]})).collect::<Vec<_>>()[..] {
            shown["resources"] = json!(extensions);
        }
        shown
    }

    pub(crate) fn instance_view(&self, vm: &str) -> Value {
        let last = self
            .operations
            .iter()
            .rfind(|operation| operation.resource.eq_ignore_ascii_case(vm) && operation.due.is_none());
        let status = match last.and_then(|operation| operation.error.as_ref()) {
            Some(error) => {
                json!({"code": format!("ProvisioningState/failed/{}", text(&error["code"])), "level": "Error", "message": error["message"]})
            }
            None => json!({"code": "ProvisioningState/succeeded", "level": "Info"}),
        };
        json!({"statuses": [status]})
    }

    /// The error for a VM that is refused, and whether it comes late.
    fn refusal(&mut self, vm: &Value) -> Option<(Value, bool)> {
        let (size, zones) = (&vm["properties"]["hardwareProfile"]["vmSize"], &vm["zones"]);
        let sku = self.sku(size);
        if sku.is_none_or(|sku| {
            !zones.is_null() && !sku["locationInfo"][0]["zones"].as_array().unwrap().contains(&zones[0])
        }) {
            return Some((
                json!({"code": "InvalidParameter", "message": format!("There is no {size} in {zones}.")}),
                false,
            ));
        }
        self.refusals.iter_mut().filter(|it| it.size.is_empty() || size == it.size).find_map(|it| {
            let applies = !it.in_one_zone || it.zone.get_or_insert_with(|| zones.clone()) == zones;
            applies.then(|| (json!({"code": it.code, "message": it.message}), it.is_late))
        })
    }

    fn failed_precondition(&self, request: &Request) -> Option<Reply> {
        let existing = self.get(&request.path);
        let is_stale =
            |version: &str| existing.is_null() || version != "*" && existing["properties"]["eTag"] != version;
        let fails = request.headers.contains_key("if-none-match") && !existing.is_null()
            || request.headers.get("if-match").is_some_and(|version| is_stale(version.to_str().unwrap()));
        fails.then(|| Reply::error(412, "PreconditionFailed", "The condition in the request's headers is not met."))
    }

    pub(crate) fn put_interface(&mut self, request: &Request) -> Reply {
        let configuration = &request.body["properties"]["ipConfigurations"][0]["properties"];
        if !text(&configuration["subnet"]["id"]).eq_ignore_ascii_case(&subnet_id()) {
            return Reply::error(400, "InvalidResourceReference", "The subnet was not found.");
        }
        self.insert(merged(
            request.body.clone(),
            json!({"id": request.path, "properties": {"provisioningState": "Creating"}}),
        ));
        let refusal = self.refusals.iter().find(|refusal| refusal.code == "SubnetIsFull");
        let error = refusal.map(|refusal| json!({"code": refusal.code, "message": refusal.message}));
        let mut reply = self.accepted(&request.path, error);
        reply.body["properties"]["provisioningState"] = "Updating".into();
        reply
    }

    pub(crate) fn put_vm(&mut self, request: &Request) -> Reply {
        let (id, mut vm) = (&request.path, request.body.clone());
        if let Some(reply) = self.failed_precondition(request) {
            return reply;
        }
        if !self.get(id).is_null() {
            return Reply::error(409, "PropertyChangeNotAllowed", "Changing property 'customData' is not allowed.");
        }
        if self.get(interface_of(&vm)).is_null() {
            return Reply::error(400, "InvalidResourceReference", "The network interface was not found.");
        }
        let error = match self.over_quota(&vm).map(|error| (error, false)).or_else(|| self.refusal(&vm)) {
            Some((error, false)) => return Reply::new(409, json!({"error": error})),
            late => late.map(|(error, _)| error),
        };
        let custom_data =
            vm["properties"]["osProfile"].as_object_mut().and_then(|profile| profile.remove("customData"));
        self.custom_data.insert(id.rsplit('/').next().unwrap().into(), text(&custom_data.unwrap_or_default()).into());
        self.insert(merged(
            vm,
            json!({"id": id, "properties": {"provisioningState": "Creating", "timeCreated": now()}}),
        ));
        self.accepted(id, error)
    }

    pub(crate) fn put_extension(&mut self, request: &Request) -> Reply {
        if self.get(request.path.split("/extensions/").next().unwrap()).is_null() {
            return Reply::error(404, "ParentResourceNotFound", "The VM was not found.");
        }
        self.insert(merged(
            request.body.clone(),
            json!({"id": request.path, "properties": {"provisioningState": "Succeeded"}}),
        ));
        Reply::new(200, self.get(&request.path).clone())
    }

    /// Tags are replaced whole, and the rest is merged.
    pub(crate) fn patch(&mut self, request: &Request) -> Reply {
        let resource = self.get_mut(&request.path).unwrap();
        if request.body["tags"].is_object() {
            resource["tags"].take();
        }
        *resource = merged(resource.take(), request.body.clone());
        Reply::new(200, resource.clone())
    }

    fn begin_deletion(&mut self, id: &str) -> String {
        self.get_mut(id).unwrap()["properties"]["provisioningState"] = "Deleting".into();
        self.begin(id, true, None)
    }

    pub(crate) fn delete(&mut self, id: &str) -> Reply {
        match self.shown(self.get(id)) {
            Value::Null => Reply::new(204, Value::Null),
            nic if nic["properties"]["virtualMachine"].is_object() => {
                Reply::error(400, "NicInUse", "A VM uses the interface.")
            }
            _ => Reply::new(202, Value::Null)
                .with("azure-asyncoperation", self.begin_deletion(id))
                .with("retry-after", 1),
        }
    }

    pub(crate) fn delete_machines(&mut self, body: &Value) -> Reply {
        let mut ids: Vec<_> =
            body["machineNames"].as_array().into_iter().flatten().map(|name| machine_id(text(name))).collect();
        ids.retain(|id| !self.get(id).is_null());
        match ids.iter().map(|id| self.begin_deletion(id)).collect::<Vec<_>>().pop() {
            Some(url) => Reply::new(202, Value::Null)
                .with("location", url.replace("/operations/", "/operationresults/"))
                .with("retry-after", 1),
            None => aks_error(400, "InvalidParameter", "Cannot find any valid machines to delete."),
        }
    }

    /// The body is what the machines in the header share.
    pub(crate) fn put_machines(&mut self, request: &Request) -> Reply {
        let header: Value = serde_json::from_slice(request.headers["batchputmachine"].as_bytes()).unwrap();
        let mut details = vec![];
        for entry in header["batchMachines"].as_array().unwrap() {
            let zones = Some(&entry["zones"]).filter(|zones| zones[0].is_string());
            let body = merged(request.body.clone(), json!({"zones": zones, "properties": {"tags": entry["tags"]}}));
            let (method, path) = (request.method.clone(), machine_id(text(&entry["machineName"])));
            let reply = self.put_machine(&Request {
                method,
                path,
                body,
                query: Default::default(),
                headers: Default::default(),
            });
            details.extend((reply.status >= 400).then(|| merged(reply.body, json!({"target": entry["machineName"]}))));
        }
        match details.is_empty() {
            true => Reply::new(201, self.get(&request.path).clone()),
            false => Reply::new(
                400,
                json!({"code": "BatchMachineClientError", "message": "Some were refused.", "details": details}),
            ),
        }
    }

    pub(crate) fn put_machine(&mut self, request: &Request) -> Reply {
        let (id, properties) = (&request.path, &request.body["properties"]);
        let (pool, name) = id.split_once("/machines/").unwrap();
        if let Some(reply) = self.failed_precondition(request) {
            return reply;
        }
        if self.get(pool).is_null() {
            return aks_error(404, "NotFound", "There is no such agent pool.");
        }
        let version = format!("v{}", self.calls.len());
        if let Some(machine) = self.get_mut(id) {
            (machine["properties"]["tags"], machine["properties"]["eTag"]) =
                (properties["tags"].clone(), version.into());
            return Reply::new(200, machine.clone());
        }
        let mut labels = properties["kubernetes"]["nodeLabels"].as_object().into_iter().flatten();
        if name.len() > 40 || name.contains('.') || labels.any(|(key, _)| key.contains("kubernetes.azure.com/")) {
            return aks_error(400, "InvalidParameter", "The machine's name or one of its labels is not allowed.");
        }

        let vm_id = vm_id(&format!("aks-{POOL}-{name}-12345678-vm"));
        let vm = json!({
            "id": vm_id, "location": LOCATION, "zones": request.body["zones"], "tags": properties["tags"],
            "properties": {
                "provisioningState": "Succeeded", "timeCreated": now(), "priority": properties["priority"],
                "hardwareProfile": {"vmSize": properties["hardware"]["vmSize"]},
            },
        });
        let error = match self.refusal(&vm) {
            Some((error, false)) => return Reply::new(400, error),
            late => late.map(|(error, _)| error).or_else(|| self.over_quota(&vm)),
        };
        if error.is_none() {
            self.insert(vm);
        }
        let status = json!({"creationTimestamp": now(), "driftAction": "Synced", "vmState": "Running"});
        let mut machine = merged(
            request.body.clone(),
            json!({"id": id, "properties": {"provisioningState": "Creating", "eTag": version, "status": status}}),
        );
        machine["properties"].as_object_mut().unwrap().retain(|key, value| key != "priority" || value != "Regular");
        self.insert(machine);
        // As in Microsoft's example, the reply does not name the VM yet.
        let reply = self.accepted(id, error);
        self.get_mut(id).unwrap()["properties"]["resourceId"] = vm_id.into();
        reply
    }
}
