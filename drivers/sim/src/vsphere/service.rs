//! The methods that a fence needs.

use parking_lot::Mutex;
use uuid::Uuid;

use super::{PASSWORD, State, USERNAME, Vm, fault, response};
use crate::http::Handler;
use crate::{Command, Machine, Reply, Report, Request};

const VERSION: &str = "8.0.3.0";

pub(super) struct Service {
    pub(super) state: Mutex<State>,
    pub(super) front: Machine,
}

impl Handler for Service {
    async fn handle(&self, request: Request) -> Reply {
        if !self.front.answers().await {
            return Reply::hang_up();
        }
        let method = request.body.split_once("Body><").and_then(|(_, rest)| rest.split(' ').next());
        let method = method.unwrap_or("GET");
        let mut state = self.state.lock();
        state.calls.push(method.into());
        match state.hook.as_mut().and_then(|hook| hook(method, &request)) {
            Some(reply) if reply.after_acting => {
                state.answer(method, &request);
                reply
            }
            Some(reply) => reply,
            None => state.answer(method, &request),
        }
    }
}

/// The content of each element of that name, which holds no others.
fn texts<'a>(request: &'a Request, tag: &str) -> Vec<&'a str> {
    let elements = request.body.split('<').filter_map(|element| element.split_once('>'));
    elements.filter(|(start, _)| start.split(' ').next() == Some(tag)).map(|(_, it)| it).collect()
}

fn text<'a>(request: &'a Request, tag: &str) -> &'a str {
    texts(request, tag).first().copied().unwrap_or_default()
}

fn localized(kind: &str, fields: &str) -> String {
    format!(r#"<fault xsi:type="{kind}">{fields}</fault><localizedMessage></localizedMessage>"#)
}

fn not_found(id: &str) -> Reply {
    fault("ManagedObjectNotFound", "The object has been deleted", &format!("<obj>{id}</obj>"))
}

impl State {
    fn answer(&mut self, method: &str, request: &Request) -> Reply {
        let cookie = request.header("cookie").unwrap_or_default();
        let session = cookie.trim_start_matches("vmware_soap_session=").trim_matches('"');
        let logged_in = self.sessions.contains(session);
        let returns = |value: &str| response(method, &format!("<returnval>{value}</returnval>"));
        match method {
            "GET" => Reply::new(200).body(format!(
                "<namespaces version=\"1.0\"><namespace><name>urn:vim25</name>\
                 <version>{VERSION}</version><priorVersions><version>6.5</version></priorVersions>\
                 </namespace></namespaces>"
            )),
            "RetrieveServiceContent" => returns(&format!(
                "<rootFolder>group-d1</rootFolder><propertyCollector>pc</propertyCollector>\
                 <viewManager>vm</viewManager><searchIndex>si</searchIndex>\
                 <about><apiType>{}</apiType></about>\
                 <sessionManager>sm</sessionManager><authorizationManager>am</authorizationManager>",
                if self.is_esxi { "HostAgent" } else { "VirtualCenter" }
            )),
            "Login" => self.log_in(request),
            "RetrievePropertiesEx" => self.retrieve(request, logged_in),
            _ if !logged_in => fault("NotAuthenticated", "The session is not authenticated.", ""),
            "ContinueRetrievePropertiesEx" => match self.pages.remove(text(request, "token")) {
                Some(objects) => self.page(method, objects),
                None => fault("InvalidArgument", "token", ""),
            },
            "Logout" => {
                self.sessions.remove(session);
                response(method, "")
            }
            "CreateContainerView" => {
                let view = format!("session[{session}]{}", Uuid::new_v4());
                self.views.insert(view.clone());
                returns(&view)
            }
            "DestroyView" if self.views.remove(text(request, "_this")) => response(method, ""),
            "HasPrivilegeOnEntity" => {
                let held = texts(request, "privId").into_iter().map(|privilege| {
                    let denied = self.denied_privileges.contains(&privilege);
                    (!denied && text(request, "sessionId") == format!("key-{session}")).to_string()
                });
                returns(&held.collect::<Vec<_>>().join("</returnval><returnval>"))
            }
            "PowerOffVM_Task" => self.switch(method, text(request, "_this"), Command::Off),
            "PowerOnVM_Task" => self.switch(method, text(request, "_this"), Command::On),
            "SendNMI" => match self.vms.get(text(request, "_this")) {
                Some(vm) if vm.machine.is_on() => {
                    vm.machine.accept(Command::Nmi);
                    response(method, "")
                }
                Some(_) => fault("InvalidState", "The machine is not running.", ""),
                None => not_found(text(request, "_this")),
            },
            _ => not_found(text(request, "_this")),
        }
    }

    fn log_in(&mut self, request: &Request) -> Reply {
        let password = PASSWORD.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        if (text(request, "userName"), text(request, "password")) != (USERNAME, &password) {
            self.failed_logins += 1;
            return fault("InvalidLogin", "Incorrect user name or password.", "");
        }
        let session = Uuid::new_v4().to_string();
        self.sessions.insert(session.clone());
        response("Login", &format!("<returnval><key>key-{session}</key></returnval>"))
            .header("set-cookie", &format!("vmware_soap_session=\"{session}\"; Path=/; HttpOnly"))
    }

    fn switch(&mut self, method: &str, id: &str, command: Command) -> Reply {
        let Some(vm) = self.vms.get(id) else { return not_found(id) };
        let privilege = format!("VirtualMachine.Interact.{}", method.trim_end_matches("VM_Task"));
        if self.denied_privileges.contains(&privilege.as_str()) {
            let fields = format!("<object>{id}</object><privilegeId>{privilege}</privilegeId>");
            return fault("NoPermission", "Permission was denied.", &fields);
        }
        let on = vm.machine.is_on();
        self.tasks.push(if on == (command == Command::On) {
            let state = if on { "poweredOn" } else { "poweredOff" };
            let error =
                localized("InvalidPowerState", &format!("<existingState>{state}</existingState>"));
            format!("<state>error</state><error>{error}</error>")
        } else {
            "<state>success</state>".into()
        });
        vm.machine.accept(command);
        response(method, &format!("<returnval>task-{}</returnval>", self.tasks.len() - 1))
    }

    fn retrieve(&mut self, request: &Request, logged_in: bool) -> Reply {
        let tolerant = text(request, "reportMissingObjectsInResults") == "true";
        let modern = request.header("soapaction").is_some_and(|action| action.contains(VERSION));
        let (paths, mut objects) = (texts(request, "pathSet"), Vec::new());
        for id in texts(request, "obj") {
            let mut content = format!("<objects><obj>{id}</obj>");
            for path in &paths {
                let value = if logged_in {
                    self.property(id, path, modern)
                } else {
                    Err("NotAuthenticated")
                };
                content += &match value {
                    Err("ManagedObjectNotFound") if !tolerant => return not_found(id),
                    Err(kind) => {
                        let fault = localized(kind, "");
                        format!(
                            "<missingSet><path>{path}</path><fault>{fault}</fault></missingSet>"
                        )
                    }
                    Ok(value) if value.is_empty() => value,
                    Ok(value) => {
                        let kind = match *path {
                            "resourcePool" => r#" type="ResourcePool""#,
                            "owner" => r#" type="ClusterComputeResource""#,
                            _ => "",
                        };
                        format!("<propSet><name>{path}</name><val{kind}>{value}</val></propSet>")
                    }
                };
            }
            objects.push(content + "</objects>");
        }
        self.page("RetrievePropertiesEx", objects)
    }

    fn page(&mut self, method: &str, mut objects: Vec<String>) -> Reply {
        let rest = objects.split_off(objects.len().min(self.page_size));
        let mut token = String::new();
        if !rest.is_empty() {
            let key = Uuid::new_v4().to_string();
            token = format!("<token>{key}</token>");
            self.pages.insert(key, rest);
        }
        response(method, &format!("<returnval>{token}{}</returnval>", objects.concat()))
    }

    /// The property's XML content, or the kind of its fault.
    fn property(&self, id: &str, path: &str, modern: bool) -> Result<String, &'static str> {
        let task = id.strip_prefix("task-").and_then(|n| self.tasks.get(n.parse::<usize>().ok()?));
        if let Some(vm) = self.vms.get(id) {
            vm.property(path, modern)
        } else if let Some(info) = task {
            Ok(self.task_info.as_ref().unwrap_or(info).clone())
        } else if self.views.contains(id) {
            let member = |id| format!("<ManagedObjectReference>{id}</ManagedObjectReference>");
            Ok(self.vms.keys().map(member).collect())
        } else if self.others.keys().any(|(other, _)| *other == id) {
            let value = self.others.iter().find(|(key, _)| **key == (id, path));
            Ok(value.map(|(_, value)| *value).unwrap_or_default().into())
        } else if id != "host-1" {
            Err("ManagedObjectNotFound")
        } else if self.host.is_empty() {
            Err("NoPermission")
        } else {
            Ok(self.host.get(path).copied().unwrap_or_default().into())
        }
    }
}

impl Vm {
    fn property(&self, path: &str, modern: bool) -> Result<String, &'static str> {
        if let Some(kind) = self.faults.get(path) {
            return Err(kind);
        }
        Ok(match (self.properties.get(path), path) {
            (Some(value), _) => value.clone(),
            (None, "config.uuid") => self.machine.uuid(),
            (None, "config.template") => "false".into(),
            (None, "runtime") => self.runtime(modern),
            (None, _) => String::new(),
        })
    }

    fn runtime(&self, modern: bool) -> String {
        let word = match self.machine.report() {
            Report::On | Report::PoweringOff => Some("poweredOn".into()),
            Report::Off | Report::PoweringOn => Some("poweredOff".into()),
            Report::Suspended => Some("suspended".into()),
            Report::Word(word) => Some(word),
            Report::Missing => None,
        };
        let elements = [
            ("host", Some("host-1".into())),
            ("connectionState", Some(self.connection.into())),
            ("powerState", word),
            ("vmFailoverInProgress", modern.then(|| self.failing_over.to_string())),
        ];
        let element = |(tag, text): (_, Option<String>)| Some(format!("<{tag}>{}</{tag}>", text?));
        elements.into_iter().filter_map(element).collect()
    }
}
